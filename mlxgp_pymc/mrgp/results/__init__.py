"""What a fitted or sampled MRGP can be asked."""
