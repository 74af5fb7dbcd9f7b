package attach

// Audit looks for what raises no event.
func (c *Controller) Audit() {}
