"""Execute the notebooks, and write each as one self-contained HTML file."""
