package kernel

// A piped kernel is a shell or Node that runs a script of ours. It reads requests on its standard input. Whatever it
// and its children write is the code's output, but for lines that start with its marker. Such a line has the type of a
// Jupyter message, a space, and the content. The reply goes to standard output and the idle status to standard error, so
// once both have come, so has all the output.

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed" // For the scripts.
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/carrel-vm/carrel/guest-agent/process"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

var (
	//go:embed bash.sh
	bashScript string
	//go:embed node.js
	nodeScript string
)

// pipedLanguage says how to start a language's kernel, and how to word a request to it.
type pipedLanguage struct {
	argv   func(marker string) []string
	encode func(code string, env map[string]string) ([]byte, error)
	// debianPackage has the program.
	debianPackage string
}

var pipedLanguages = map[proto.Language]pipedLanguage{
	proto.Bash: {
		argv:          func(marker string) []string { return []string{"bash", "-c", bashScript, "bash", marker} },
		encode:        encodeForBash,
		debianPackage: "bash",
	},
	proto.JavaScript: onNode(proto.JavaScript),
	proto.TypeScript: onNode(proto.TypeScript),
}

func onNode(language proto.Language) pipedLanguage {
	return pipedLanguage{
		argv: func(marker string) []string {
			return []string{"node", "--expose-internals", "-e", nodeScript, marker, string(language)}
		},
		encode: func(code string, env map[string]string) ([]byte, error) {
			line, err := json.Marshal(map[string]any{"code": code, "env": env})
			return append(line, '\n'), err
		},
		debianPackage: "nodejs",
	}
}

var shellName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// encodeForBash gives the variables as assignments, and then the code. A NUL ends each.
func encodeForBash(code string, env map[string]string) (request []byte, _ error) {
	if strings.ContainsRune(code, 0) {
		return nil, proto.Errorf(proto.Invalid, "Bash cannot read code that holds a NUL character")
	}
	for name, value := range env {
		if !shellName.MatchString(name) {
			return nil, proto.Errorf(proto.Invalid, "Bash cannot have a variable named %s", proto.Quote(name))
		}
		request = fmt.Appendf(request, "%s='%s' ", name, strings.ReplaceAll(value, "'", `'\''`))
	}
	return fmt.Appendf(request, "\x00%s\x00", code), nil
}

// startPiped runs a new kernel, and waits until it answers.
func startPiped(ctx context.Context, spawner *process.Spawner, request proto.CreateContext) (*kernel, error) {
	language, marker := pipedLanguages[request.Language], "\x1e"+rand.Text()
	command, err := spawner.Run(guest.Exec{Argv: language.argv(marker), Cwd: request.Cwd, Env: request.Env, OpenStdin: true})
	if err != nil {
		return nil, err
	}
	if command.Child == nil {
		return nil, proto.Errorf(proto.Unsupported,
			"this session's image cannot run %s; use the python or dev image, or add the package %s",
			request.Language, language.debianPackage)
	}
	k := &kernel{command: command, drained: make(chan struct{})}
	k.submit = func(_ context.Context, code string, env map[string]string) (*Run, error) {
		encoded, err := language.encode(code, env)
		if err != nil {
			return nil, err
		}
		run := newRun("")
		k.current.Store(run)
		return run, command.Input(bytes.NewReader(encoded), false)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	first, err := k.submit(ctx, "", nil)
	go k.readPipes(marker) // For as long as the kernel runs.
	if err == nil && !first.await(ctx, k, startTimeout) {
		err = errors.Join(ctx.Err(), errors.New("it did not answer"))
	}
	if err != nil {
		return nil, k.explainStart(ctx, err)
	}
	return k, nil
}

// readPipes passes all that the kernel writes to the current run, and then ends what the kernel has started.
func (k *kernel) readPipes(marker string) {
	defer close(k.drained)
	defer k.kill()
	handle := func(m message) { k.current.Load().handle(m) }
	streams := map[bool]*markedStream{
		false: {name: proto.EventStdout, marker: []byte(marker), handle: handle},
		true:  {name: proto.EventStderr, marker: []byte(marker), handle: handle},
	}
	for offset := int64(0); ; {
		chunk, exit, err := k.command.Read(context.Background(), offset, true)
		if exit != nil || err != nil {
			return
		}
		streams[chunk.Stderr].write(chunk.Data)
		offset = chunk.Offset + int64(len(chunk.Data))
	}
}

// markedStream splits one of a kernel's streams into messages. Its text becomes Jupyter's messages of the type stream.
type markedStream struct {
	name   string
	marker []byte
	handle func(message)
	// held is the start of a marker, of a character or of a message.
	held      []byte
	inMessage bool
}

func (s *markedStream) write(data []byte) {
	for len(data) > 0 {
		if s.inMessage {
			data = s.readMessage(data)
		} else {
			data = s.readText(data)
		}
	}
}

func (s *markedStream) readText(data []byte) (rest []byte) {
	text, rest, found := bytes.Cut(append(s.held, data...), s.marker)
	s.held, s.inMessage = nil, found
	if !found {
		end := s.unfinishedAt(text)
		text, s.held = text[:end], bytes.Clone(text[end:])
	}
	if len(text) > 0 {
		content, _ := json.Marshal(map[string]string{"name": s.name, "text": string(text)}) // Its fields are plain.
		s.handle(message{kind: "stream", content: content})
	}
	return rest
}

// unfinishedAt finds where a marker or a character starts that the text has only a part of. Without one it is the end.
func (s *markedStream) unfinishedAt(text []byte) int {
	for at := max(0, len(text)-len(s.marker)); at < len(text); at++ {
		if bytes.HasPrefix(s.marker, text[at:]) || utf8.RuneStart(text[at]) && !utf8.FullRune(text[at:]) {
			return at
		}
	}
	return len(text)
}

func (s *markedStream) readMessage(data []byte) (rest []byte) {
	part, rest, ended := bytes.Cut(data, []byte("\n"))
	if len(s.held) <= guest.MaxCodeEvent {
		s.held = append(s.held, part...)
	}
	if !ended {
		return nil
	}
	kind, content, _ := bytes.Cut(s.held, []byte(" "))
	if len(s.held) > guest.MaxCodeEvent {
		content = nil
	}
	s.held, s.inMessage = nil, false
	s.handle(message{kind: string(kind), content: content})
	return rest
}
