#!/usr/bin/env bash
# Usage: tools/check_package.sh sdist|wheel|git [options of denet demo]
# Installs the last commit into a clean Detectron2 environment, deletes the checkout that it was
# built from, and runs the demo in another folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
route=${1:?give sdist, wheel or git}
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python3 "$root/tools/create_env.py" "$scratch/env" --only 'python>=3.13' pip \
  'detectron2[build=cpu*]' 'setuptools>=77' ninja
export PATH=$scratch/env/bin:$PATH
unset PYTHONPATH
git clone --quiet "$root" "$scratch/checkout"
cd "$scratch/checkout"
case $route in
  sdist | wheel)
    python -c "from setuptools import build_meta; build_meta.build_$route('../dist')" > ../build.log
    package=$(echo "$scratch"/dist/*)
    ;;
  git) package=git+file://$scratch/checkout ;;
  *) echo "The route must be sdist, wheel or git." >&2 && exit 2 ;;
esac
mkdir "$scratch/elsewhere"
cd "$scratch/elsewhere"
[ "$route" = git ] || rm -rf ../checkout
before=$(pip list --format=freeze)
pip install --quiet --no-build-isolation --no-cache-dir --root-user-action ignore "$package"
rm -rf ../checkout
if grep -vxFf <(pip list --format=freeze) <<< "$before"; then
  echo "pip replaced these packages." >&2 && exit 1
fi

denet --version
python - <<'PYTHON'
from importlib.resources import files

for name in ("py.typed", "configs/hybrids/denet18_mask_coco.yaml", "configs/lazy/denet34_plus.py"):
    assert (files("denet_d2") / name).is_file(), f"{name} is not installed"
PYTHON
denet demo "$@"
test -s output/demo/report.html
