"""Is it right, and how near the limit is it?"""
