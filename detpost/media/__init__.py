"""Images, video and cameras, in and out."""
