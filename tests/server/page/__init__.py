"""A package, so that its tests share one browser and close it: Playwright holds the thread's event loop."""
