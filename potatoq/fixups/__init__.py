"""Adjustments that frameworks need."""
