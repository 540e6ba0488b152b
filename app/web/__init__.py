"""The web process: authentication, HTTP routes and Gradio pages. Heavy work runs in worker processes."""
