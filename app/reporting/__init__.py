"""The report model, HTML templates and plot style that all features share."""
