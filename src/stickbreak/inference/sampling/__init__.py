"""Markov chains on partitions, and summaries of their draws."""
