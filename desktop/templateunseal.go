package desktop

import (
	"context"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// openRest is how long a new session waits for an opened program to finish starting, once it has a window.
var openRest = guest.Rest{Quiet: 500 * time.Millisecond, Limit: 30 * time.Second}

// unseal makes a VM that has been loaded from an image's template, and greeted, a session's own. It replaces the
// identifiers of the programs that the template runs, and starts those that it may not.
func (i *instance) unseal(ctx context.Context, image images.Image) error {
	_, own := image.Programs()
	starts := len(own.Services)+len(own.Open)+len(own.Preload) > 0 || image.Init != ""
	if image.Firmware != "" || image.Screen == nil && !starts {
		return nil
	}
	if starts {
		// With no link, a program that looks for the network would wait for it.
		unplug, err := i.plugClosed(ctx)
		if err != nil {
			return err
		}
		defer unplug()
	}
	if err := i.agent.Unseal(ctx, guest.Unseal{Services: own.Services, Preload: own.Preload}); err != nil {
		return fmt.Errorf("start the programs of image %s: %w", image.Name, err)
	}
	for _, argv := range own.Open {
		_, err := i.agent.Launch(ctx, guest.Launch{Argv: argv, Timeout: openTimeout})
		if err == nil {
			_, err = i.agent.Rest(ctx, openRest)
		}
		if err != nil {
			return fmt.Errorf("open %s, as image %s asks: %w", argv[0], image.Name, err)
		}
	}
	return nil
}

// checkEnv refuses variables that fit one by one, and together are too many for a command: the image's, those that a
// snapshot passes on, and the request's.
func (s *session) checkEnv() error {
	return proto.CheckEnv(merged(s.inst.stacks.Start.Env, s.env()))
}

// shareEnv is for the shells that the guest starts by itself, as in a terminal that was opened from the panel. Commands get the variables from the host.
func (s *session) shareEnv(ctx context.Context, inst *instance) {
	s.warn("giving login shells the session's variables", inst.agent.SetEnv(ctx, s.env()))
}
