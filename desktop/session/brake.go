package session

const reasonMemory = "the host was short of memory"

// brake keeps a session's guest stopped, and holds its lock, until it is told to pause it or to release it.
type brake struct {
	session              *Session
	pause, release, done chan struct{}
	// err is that of the pause, once done is closed.
	err error
}

func (b *brake) isDone() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// applyBrake returns nil if the session has no VM, or is in the middle of a change.
func (s *Session) applyBrake() *brake {
	l, ok := s.tryLock()
	if !ok {
		return nil
	}
	b := &brake{session: s, pause: make(chan struct{}), release: make(chan struct{}), done: make(chan struct{})}
	if l.inst == nil || !s.m.Background.Go(func() { b.hold(l) }) {
		l.unlock()
		return nil
	}
	return b
}

// hold is given the lock, and lets go of it.
func (b *brake) hold(l Locked) {
	defer close(b.done)
	defer l.unlock()
	ctx, done := l.UntilInterrupted(l.m.ctx())
	defer done()
	l.braked = true
	defer func() { l.braked = false }()
	l.Warn("stopping a guest for want of memory", l.inst.Machine.Stop(ctx))
	select {
	case <-b.pause:
		b.err = l.sleep(ctx, reasonMemory)
		l.Warn("pausing for want of memory", b.err)
	case <-b.release:
	case <-ctx.Done():
	}
	l.Warn("continuing a guest", l.continueVM(ctx))
}
