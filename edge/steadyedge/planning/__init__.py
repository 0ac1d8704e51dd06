"""Plans the virtual camera path from the real camera path, within the crop constraints."""
