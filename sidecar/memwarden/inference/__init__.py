"""Embedding, reranking and chat models. Each module loads only its own libraries."""
