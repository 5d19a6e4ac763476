"""What each command does, apart from reading its arguments and printing."""
