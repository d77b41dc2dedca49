"""The sub-commands of `thigmo`. Each imports its implementation when it runs, to keep start-up fast."""
