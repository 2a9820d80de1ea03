"""Makes true what the deployments' rows say. Each has a thread, and holds no lane of the jobs."""
