"""The command line, the web app, the Python API and the feature services that they share."""
