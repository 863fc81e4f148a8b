"""What a prediction returns, and its forms as text and as a picture."""
