package kernel

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/carrel-vm/carrel/proto"
)

// listGenerators runs in the template, since going through every object would take each session too long.
const listGenerators = `import gc, random
random._from_template = [o for o in gc.get_objects() if issubclass(type(o), random.Random)]`

// reseed replaces the random state and the identifiers that every copy of a template's kernel starts with.
const reseed = `import IPython, os, random, sys, uuid
for generator in random._from_template: generator.seed()
if module := sys.modules.get("numpy.random"): module.seed()
if module := sys.modules.get("_ssl"): module.RAND_add(os.urandom(48), 48)
if module := sys.modules.get("multiprocessing.process"): module.current_process().authkey = os.urandom(32)
kernel = IPython.get_ipython().kernel
kernel.ident, kernel.session.session = str(uuid.uuid4()), str(uuid.uuid4())`

// applySettings gives the spare kernel a context's settings.
const applySettings = `import json, os
request = json.loads(%s)
os.environ.update(request.get("env", {}))
try: os.chdir(request["cwd"])
except PermissionError: raise ValueError("cwd " + request["cwd"] + " is closed to the user that the kernel runs as")
except OSError: raise ValueError("cwd " + request["cwd"] + " is not a folder in the guest")`

// readAtStart matches the variables that would come too late for a kernel that is already running.
var readAtStart = regexp.MustCompile(`^(PATH$|PYTHON|LD_|MPL|LANG$|LC_|TZ$|OMP_|OPENBLAS_)`)

// Preload starts a template's kernel, in place of any other, and imports modules into it. The first context takes it.
func (c *Contexts) Preload(ctx context.Context, modules []string) error {
	if old := c.spare.Swap(nil); old != nil {
		old.kill()
	}
	k, err := start(ctx, c.spawner, nil)
	if err != nil {
		return err
	}
	if err := k.importAll(ctx, modules); err != nil {
		k.kill()
		return err
	}
	_ = k.setUp(ctx, "raise ValueError") // The first traceback imports much.
	if err := k.setUp(ctx, listGenerators); err != nil {
		k.kill()
		return err
	}
	c.spare.Store(k)
	return nil
}

// PreloadMore imports modules into a new session's copy of the template's kernel.
func (c *Contexts) PreloadMore(ctx context.Context, modules []string) error {
	k := c.spare.Load()
	if k == nil || len(modules) == 0 {
		return nil
	}
	if err := k.setUp(ctx, reseed); err != nil {
		return fmt.Errorf("reseed the kernel: %w", err)
	}
	return k.importAll(ctx, modules)
}

func (k *kernel) importAll(ctx context.Context, modules []string) error {
	for _, module := range modules {
		if err := k.setUp(ctx, "import "+module); err != nil {
			return fmt.Errorf("preload %s: %w", module, err)
		}
	}
	return nil
}

// kernelFor returns the spare kernel if it suits, and otherwise starts one.
func (c *Contexts) kernelFor(ctx context.Context, request proto.CreateContext) (k *kernel, err error) {
	if request.Language != proto.Python {
		return startPiped(ctx, c.spawner, request)
	}
	if !slices.ContainsFunc(slices.Collect(maps.Keys(request.Env)), readAtStart.MatchString) {
		k = c.spare.Swap(nil)
	}
	settings := withJSON(applySettings, request)
	if k != nil && !k.isDead() {
		settings = reseed + "\n" + settings
	} else if k, err = start(ctx, c.spawner, request.Env); err != nil {
		return nil, err
	}
	if err := k.setUp(ctx, settings); err != nil {
		k.kill()
		return nil, err
	}
	return k, nil
}
