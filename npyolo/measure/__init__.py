"""How accurate a model is: mAP and losses."""
