"""The command line and everything built on the other packages: commissioning, evaluation, emulators and reports."""
