"""The files that `thigmo service install` installs."""
