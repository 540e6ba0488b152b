"""HTTP routes outside Gradio: the labelling API and downloads."""
