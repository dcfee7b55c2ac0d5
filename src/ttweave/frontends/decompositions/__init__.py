"""Source ops that several frontends have, written once in canonical TTIR."""
