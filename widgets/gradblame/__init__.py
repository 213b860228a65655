"""Find the line behind an autograd error, and prove a fix by its gradients."""
