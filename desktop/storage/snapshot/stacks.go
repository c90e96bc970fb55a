package snapshot

import "slices"

// Stacks are the layers that a VM runs on. Their JSON is a stored format.
type Stacks struct {
	Content
	// Writable is the disk layer that the VM writes to. A paused session has none.
	Writable string `json:"writable,omitempty"`
}

// AllLayers lists the content's layers and the writable one. It is empty while they are only in a fleet's bucket.
func (s Stacks) AllLayers() []Layer {
	if s.Root.ID == "" {
		return nil
	}
	if s.Writable == "" {
		return s.Layers()
	}
	return append(s.Layers(), Layer{ID: s.Writable})
}

// BootLayers lists those that a boot needs: all but memory.
func (s Stacks) BootLayers() []Layer {
	s.Memory = nil
	return s.AllLayers()
}

// WithWritable makes the writable layer the top of the disk's stack, and puts a new one, or with "" none, above it.
func (s Stacks) WithWritable(writable string) Stacks {
	if s.Writable != "" {
		s.Disk = append(slices.Clone(s.Disk), Layer{ID: s.Writable})
	}
	s.Writable = writable
	return s
}

// WithoutLayers is the content as it may be described where its layers' keys must not go.
func (c Content) WithoutLayers() Content {
	c.Root, c.Disk, c.Memory = Layer{}, nil, nil
	c.PageRecords, c.Counted = nil, nil
	return c
}

// IsStock reports whether the guest boots a system of its own, and so has no agent.
func (c Content) IsStock() bool { return c.Hardware.Firmware != "" }

// LayerBytes is the size that each of its disk's layers describes.
func (c Content) LayerBytes() int64 { return int64(c.DiskMB+c.Hardware.VariablesMB) << 20 }
