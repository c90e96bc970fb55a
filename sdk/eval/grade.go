package eval

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// maxShown is the most that a result keeps of what a check expected, and of what it got.
const maxShown = 2000

// Claim is what an agent says at its end.
type Claim struct {
	// Status is "done", "fail" for a task that cannot be done, or empty.
	Status string          `json:"status"`
	Answer json.RawMessage `json:"answer"`
}

// textOf gives a string without its quotes, and any other value as JSON. It is nil for none.
func textOf(value json.RawMessage) (text *string) {
	if len(value) > 0 && json.Unmarshal(value, &text) != nil {
		return new(string(value))
	}
	return text
}

// Grade is a score from 0 to 1, and the checks that were not passed in full.
type Grade struct {
	Score  float64   `json:"score"`
	Failed []Finding `json:"failed_checks,omitempty"`
}

// Finding is the outcome of one of a task's checks.
type Finding struct {
	Metric   string  `json:"metric"`
	Score    float64 `json:"score"`
	Expected string  `json:"expected"`
	// Got is nil if there was no such file or answer.
	Got *string `json:"got"`
}

// grade runs what precedes the grading, and then each check.
func (s *stage) grade(ctx context.Context, claim Claim) (Grade, error) {
	e := s.task.Evaluator
	if isInfeasible, hasGivenUp := s.task.isInfeasible(), claim.Status == gaveUp; isInfeasible || hasGivenUp {
		return gradeOf(e.Conj, []Finding{feasibility(isInfeasible, hasGivenUp)}), nil
	}
	if s.task.original != "" {
		return s.gradeByOSWorld(ctx)
	}
	if err := s.perform(ctx, e.PostConfig, true); err != nil {
		return Grade{}, err
	}
	var findings []Finding
	for i, name := range e.Func.Items {
		finding, err := s.check(ctx, i, claim)
		if err != nil {
			return Grade{}, fmt.Errorf("check %d (%s): %w", i+1, name, err)
		}
		findings = append(findings, finding.excerpt())
	}
	return gradeOf(e.Conj, findings), nil
}

func feasibility(isInfeasible, hasGivenUp bool) Finding {
	const cannot, can = "the status fail", "any status but fail"
	if isInfeasible {
		return Finding{"infeasible", scoreOf(hasGivenUp), cannot, new(can)}
	}
	return Finding{"infeasible", 0, can, new(cannot)}
}

// gradeOf scores as OSWorld does: "and" is the mean unless any is 0, and "or" the best.
func gradeOf(conj string, findings []Finding) (g Grade) {
	var scores []float64
	for _, finding := range findings {
		scores = append(scores, finding.Score)
		g.Score += finding.Score
		if finding.Score < 1 {
			g.Failed = append(g.Failed, finding)
		}
	}
	switch {
	case conj == "or":
		g.Score = slices.Max(scores)
	case slices.Min(scores) == 0:
		g.Score = 0
	default:
		g.Score /= float64(len(scores))
	}
	return g
}

func (s *stage) check(ctx context.Context, i int, claim Claim) (Finding, error) {
	e := s.task.Evaluator
	finding := Finding{Metric: e.Func.at(i)}
	result, err := s.get(ctx, e.Result.at(i), claim)
	if err != nil {
		return finding, err
	}
	expected, err := s.get(ctx, e.Expected.at(i), claim)
	if err != nil {
		return finding, err
	}
	finding.Got = result
	if expected != nil {
		finding.Expected = *expected
	}
	switch {
	case finding.Metric == graderMetric:
		return s.askGrader(ctx, finding, claim)
	case finding.Metric == "reward":
		return measureReward(finding, e.Options.at(i))
	case result != nil && expected != nil:
		finding.Score = measure(finding.Metric, *result, *expected, e.Options.at(i))
	}
	return finding, nil
}

// excerpt shortens long texts, to the part where they begin to differ.
func (f Finding) excerpt() Finding {
	if f.Got == nil {
		f.Expected = excerptOf(f.Expected, 0)
		return f
	}
	got, same := *f.Got, 0
	for same < min(len(got), len(f.Expected)) && got[same] == f.Expected[same] {
		same++
	}
	from := 0
	if max(len(got), len(f.Expected)) > maxShown {
		from = max(0, same-maxShown/10)
	}
	f.Expected, f.Got = excerptOf(f.Expected, from), new(excerptOf(got, from))
	return f
}

// excerptOf copies its part, so that the whole text can be freed.
func excerptOf(text string, from int) string {
	to := min(len(text), from+maxShown)
	part := strings.Clone(strings.ToValidUTF8(text[from:to], "\uFFFD"))
	if from > 0 {
		part = "…" + part
	}
	if to < len(text) {
		part += "…"
	}
	return part
}
