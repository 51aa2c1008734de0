"""What the methods that edit a latent vector share: autoencoders, their classifier, rewriting."""
