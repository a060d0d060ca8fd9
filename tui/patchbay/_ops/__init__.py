"""What an operator can ask for. The app and the command line both call these."""
