"""The stores: which one holds each Memory, encryption, and what they share."""
