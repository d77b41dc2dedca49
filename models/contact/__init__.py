"""The network that estimates the position and force of a contact, and its output channels."""
