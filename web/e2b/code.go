package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/web/incoming"
	"github.com/carrel-vm/carrel/web/reply"
)

// shortNames are the other names that the SDKs' users give languages.
var shortNames = map[proto.Language]proto.Language{"js": proto.JavaScript, "ts": proto.TypeScript}

// execution is what the interpreter's routes take.
type execution struct {
	Code, Cwd string
	Language  proto.Language
	Context   string            `json:"context_id"`
	Env       map[string]string `json:"env_vars"`
}

func (d *door) readExecution(r *http.Request) (in execution, err error) {
	err = incoming.ReadForeignJSON(r, d.svc.Config.Limits.BodyBytes, &in)
	in.Language = proto.Language(strings.ToLower(string(in.Language)))
	in.Language = cmp.Or(shortNames[in.Language], in.Language)
	if err == nil && in.Language.Check() != nil {
		// Of the interpreter's errors, the SDK shows the text only of a 404.
		err = proto.Errorf(proto.NotFound, "%v", notServed("the language "+proto.Quote(string(in.Language))))
	}
	return in, err
}

func contextOf(c proto.Context) object {
	return object{"id": c.Name, "language": c.Language, "cwd": c.Cwd}
}

func (d *door) routeCode() {
	d.sandboxRoute("POST /execute", d.execute)
	d.sandboxRoute("POST /contexts", func(w http.ResponseWriter, r *http.Request, h *desktop.Handle) error {
		in, err := d.readExecution(r)
		if err != nil {
			return err
		}
		made, err := h.CreateContext(r.Context(), proto.CreateContext{Cwd: in.Cwd, Language: in.Language})
		if err == nil {
			reply.JSON(w, http.StatusOK, contextOf(made))
		}
		return err
	})
	d.sandboxRoute("GET /contexts", func(w http.ResponseWriter, r *http.Request, h *desktop.Handle) error {
		list, err := h.Contexts(r.Context())
		if err != nil {
			return err
		}
		// E2B starts these with the sandbox.
		for _, language := range []proto.Language{proto.JavaScript, proto.Python} {
			name := language.DefaultContext()
			if !slices.ContainsFunc(list.Contexts, func(c proto.Context) bool { return c.Name == name }) {
				list.Contexts = slices.Insert(list.Contexts, 0, proto.Context{Name: name, Language: language, Cwd: h.Resolve("")})
			}
		}
		shown := make([]object, len(list.Contexts))
		for i, c := range list.Contexts {
			shown[i] = contextOf(c)
		}
		reply.JSON(w, http.StatusOK, shown)
		return nil
	})
	for pattern, do := range map[string]func(*desktop.Handle, context.Context, string) error{
		"POST /contexts/{name}/restart": (*desktop.Handle).RestartContext,
		"DELETE /contexts/{name}":       (*desktop.Handle).DeleteContext,
	} {
		d.sandboxRoute(pattern, func(_ http.ResponseWriter, r *http.Request, h *desktop.Handle) error {
			// A default context is listed before it has a kernel, and then has nothing to forget.
			name := r.PathValue("name")
			isDefault := name == proto.DefaultContext || name == proto.JavaScript.DefaultContext()
			if err := do(h, r.Context(), name); proto.CodeOf(err) != proto.NotFound || !isDefault {
				return err
			}
			return nil
		})
	}
}

// execute has no time limit of its own. The SDK hangs up at its timeout, and that interrupts the code.
func (d *door) execute(w http.ResponseWriter, r *http.Request, h *desktop.Handle) error {
	in, err := d.readExecution(r)
	if err != nil || in.Code == "" {
		return err
	}
	out := &reply.Body{To: w, Type: "application/x-ndjson"}
	write := func(message object) error {
		if message == nil {
			message = object{"type": "keepalive"}
		}
		if _, err := out.Write(asciiLine(message)); err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	}
	send, stop := keptAlive(write)
	run := proto.RunCode{Code: in.Code, Language: in.Language, Context: in.Context, Env: in.Env, TimeoutMS: new(0)}
	err = h.StreamCode(r.Context(), run, func(e proto.CodeEvent) error {
		for _, message := range messagesOf(e) {
			if err := send(message); err != nil {
				return err
			}
		}
		return nil
	})
	stop()
	// The SDKs know of a sandbox that was killed meanwhile by the connection's breaking.
	if proto.CodeOf(err) == proto.OutcomeUnknown && !h.Usable() && h.Info().State != proto.Paused {
		panic(http.ErrAbortHandler)
	}
	if err == nil || !out.Started {
		return err
	}
	// This fails only if the client has gone.
	_ = write(object{"type": "error", "name": proto.CodeOf(err), "value": err.Error(), "traceback": ""})
	return nil
}

func messagesOf(e proto.CodeEvent) (messages []object) {
	switch e.Type {
	case proto.EventStdout, proto.EventStderr:
		return []object{output(e.Type, e.Text)}
	case proto.EventDisplay, proto.EventValue:
		// A display's forms have the names that E2B gives them.
		var result object
		data, _ := json.Marshal(e.Display) // It has been read from JSON.
		_ = json.Unmarshal(data, &result)
		result["type"], result["is_main_result"] = "result", e.Type == proto.EventValue
		if text, ok := result["text"].(string); ok {
			result["text"] = unquoted(text)
		}
		return []object{result}
	}
	if e.End.Truncated {
		messages = []object{output(proto.EventStderr, "[Some output was past the limit, and is missing.]\n")}
	}
	if failure := e.End.Exception; failure != nil {
		messages = append(messages, object{
			"type":      "error",
			"name":      failure.Name,
			"value":     failure.Value,
			"traceback": failure.Traceback,
		})
	}
	return append(messages, object{"type": "number_of_executions", "execution_count": e.End.ExecutionCount})
}

func output(stream, text string) object {
	return object{"type": stream, "text": text, "timestamp": time.Now().UnixNano()}
}

// unquoted takes the quotes off a string's repr, and as E2B does leaves its escapes.
func unquoted(text string) string {
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '\'' || text[0] == '"') {
		return text[1:last]
	}
	return text
}

// asciiLine escapes all else, since the SDK decodes each chunk by itself and would break a character that spans two.
func asciiLine(message object) (line []byte) {
	data, _ := json.Marshal(message) // Its fields are plain.
	for _, r := range string(data) {
		if r <= unicode.MaxASCII {
			line = append(line, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	return append(line, '\n')
}
