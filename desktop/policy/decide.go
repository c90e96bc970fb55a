package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/desktop/ops"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

var (
	byStrictness = []proto.Effect{proto.EffectAllow, proto.EffectAsk, proto.EffectDeny}
	// A policy's default is about these, apart from the ways of stopping a session.
	surface = ops.Set{"input", "screenshots", "clipboard", "commands", "files", "network", "previews", "lifecycle", "volumes"}
)

// Stricter is the stricter of two effects.
func Stricter(a, b proto.Effect) proto.Effect {
	return byStrictness[max(slices.Index(byStrictness, a), slices.Index(byStrictness, b))]
}

// Request is an operation to decide on.
type Request struct {
	Op, Actor, Tenant string
	// Entails is optional. It is another operation that this one amounts to, so that a rule about that is about this too.
	Entails string
	Facts
	// User is that of the session's image.
	User guest.User
	// Approved are the Questions that have been answered for the whole session.
	Approved []string
}

// Levels are the policies of the server, the tenant and the session. None can allow what another does not.
type Levels [3]*Policy

var levelNames = [len(Levels{})]string{"server", "tenant", "session"}

// Verdict is what some levels say.
type Verdict struct {
	proto.Ruling
	// Questions name what is asked, if the effect is to ask, and Patience is how long an answer is awaited.
	Questions []string
	Patience  time.Duration
}

// Why puts together the findings that decided it.
func (v Verdict) Why() string {
	var all []string
	for _, finding := range v.Levels {
		if finding.Effect == v.Effect {
			all = append(all, finding.Why)
		}
	}
	return strings.Join(all, "; ")
}

// Decide gives the strictest of what each level says, of each path.
func (levels Levels) Decide(request Request) Verdict {
	v := Verdict{Ruling: proto.Ruling{Effect: proto.EffectAllow, Levels: []proto.Finding{}}}
	subjects := []subject{{Request: &request}}
	if request.Command = tidyCommand(request.Command); len(request.Paths) > 0 {
		subjects = nil
		for _, path := range request.Paths {
			subjects = append(subjects, subject{&request, request.User.Resolve(path)})
		}
	}
	for level, p := range levels {
		for i := 0; p != nil && i < len(subjects); i++ {
			effect, number, why := p.decide(subjects[i], request.Op, levelNames[level])
			if request.Entails != "" {
				if other, otherNumber, otherWhy := p.decide(subjects[i], request.Entails, levelNames[level]); otherNumber > 0 && Stricter(effect, other) != effect {
					effect, number, why = other, otherNumber, otherWhy
				}
			}
			if effect == proto.EffectAsk {
				// An approval is of one rule, and for the network of one host.
				question := fmt.Sprintf("%s/%s/%d/%s", levelNames[level], p.digest, number, hostOf(request))
				if slices.Contains(request.Approved, question) {
					effect, why = proto.EffectAllow, why+", which has been approved for the session"
				} else {
					v.Questions, v.Patience = append(v.Questions, question), cmp.Or(min(v.Patience, p.askLimit), v.Patience, p.askLimit)
				}
			}
			v.Effect = Stricter(v.Effect, effect)
			if finding := (proto.Finding{Level: levelNames[level], Effect: effect, Why: why}); !slices.Contains(v.Levels, finding) {
				v.Levels = append(v.Levels, finding)
			}
		}
	}
	v.Patience = cmp.Or(v.Patience, usualAskLimit)
	return v
}

func hostOf(request Request) string {
	if request.Op != proto.OpEgress {
		return ""
	}
	return request.Host.Rule()
}

// decide returns the first matching rule's effect, and its number from 1. The default's is 0.
func (p *Policy) decide(s subject, op, level string) (effect proto.Effect, number int, why string) {
	for i, r := range p.rules {
		if r.ops[op] && !slices.ContainsFunc(r.conditions, func(c condition) bool { return !c.holds(s) }) {
			if why = fmt.Sprintf("the rule at line %d of the %s's policy", r.line, level); r.reason != "" {
				why += " (" + r.reason + ")"
			}
			return r.effect, i + 1, why
		}
	}
	if p.fallback == proto.EffectAllow || !surface.Has(op) || ops.Named(op).Is(ops.Stops) {
		return proto.EffectAllow, 0, "no rule of the " + level + "'s policy matches"
	}
	return p.fallback, 0, "the default of the " + level + "'s policy"
}

// Keeping takes the word of the highest level that has one.
func (levels Levels) Keeping() (k Keeping) {
	for _, p := range levels {
		if p != nil {
			k.Text, k.Output = cmp.Or(k.Text, p.keeping.Text), cmp.Or(k.Output, p.keeping.Output)
		}
	}
	return k
}
