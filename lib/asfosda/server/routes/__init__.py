"""The routes that ASFOSDA answers itself."""
