package rules

import "github.com/carrel-vm/carrel/proto"

// Describe is the set as the API shows it.
func (s Set) Describe() proto.Egress {
	return proto.Egress{Allow: append([]proto.EgressRule{}, s.Source...), Hint: s.Hint}
}

// Stored is the set as a session's record has it, which is nil if no rules were ever given.
func (s Set) Stored() *proto.Egress {
	if s.Source == nil && s.Hint == "" {
		return nil
	}
	return new(s.Describe())
}
