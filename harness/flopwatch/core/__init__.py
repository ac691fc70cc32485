"""Records, run files, shapes, errors, formatting and git: what every other package builds on."""
