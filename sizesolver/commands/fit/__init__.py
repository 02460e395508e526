"""`Fit`: choosing a valid size, padding up to it, and cropping back."""
