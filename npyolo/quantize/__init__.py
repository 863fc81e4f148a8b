"""From a float32 network to an int8 one. Start with recipe.py; docs/int8.md gives the reasons."""
