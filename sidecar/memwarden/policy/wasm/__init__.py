"""The embedded engine: policies that OPA compiled to WebAssembly."""
