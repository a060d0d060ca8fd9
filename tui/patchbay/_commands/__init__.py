"""Every command and its options, declared once for the command line and the app."""
