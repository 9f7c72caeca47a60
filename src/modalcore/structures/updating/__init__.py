"""Model updating: factors on a structure's stiffness and mass, fitted to identified modes."""
