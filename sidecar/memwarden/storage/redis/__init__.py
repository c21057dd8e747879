"""The record store on Redis."""
