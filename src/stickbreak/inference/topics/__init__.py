"""Topic models: flat ones from the Chinese restaurant franchise, and trees."""
