"""What the app knows. Nothing here imports Textual."""
