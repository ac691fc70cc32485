"""The use cases that work on the database, shared by the API's routes and by commands given `--db`."""
