"""Where cells lie: atlases, registration, counts by region, cortical layers and density maps."""
