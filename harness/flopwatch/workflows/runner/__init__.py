"""A fleet runner: takes jobs from a server's queue, and runs each in a child process."""
