package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sharding/sharding/internal/secret"
	"github.com/sharding/sharding/migrate"
)

type problemJSON struct {
	Kind    migrate.ProblemKind `json:"kind"`
	Warning bool                `json:"warning"`
	Node    string              `json:"node"`
	Slots   int                 `json:"slots"`
	Detail  string              `json:"detail"`
	Cure    string              `json:"cure"`
	Remedy  migrate.Remedy      `json:"remedy"`
	SQL     string              `json:"sql"`
}

// showProblems prints them, and returns an error unless all are warnings. What
// several nodes have in common is printed once.
func (a *app) showProblems(problems []migrate.Problem) ([]problemJSON, error) {
	list, serious := []problemJSON{}, 0
	var distinct []migrate.Problem
	var others [][]string
	index := map[problemJSON]int{}
	for _, p := range problems {
		p.Detail = secret.Redact(p.Detail)
		entry := problemJSON{p.Kind, p.Warning, p.Node, len(p.Slots), p.Detail, shellWords(p.Node).Advise(p.Cure, p.Remedy), p.Remedy, p.SQL}
		if list = append(list, entry); !p.Warning {
			serious++
		}
		entry.Node = ""
		if i, seen := index[entry]; seen && len(p.Slots) == 0 {
			others[i] = append(others[i], name(p.Node))
		} else {
			index[entry], distinct, others = len(distinct), append(distinct, p), append(others, nil)
		}
	}
	for _, warnings := range []bool{true, false} { // the serious ones stay on the screen
		for i, p := range distinct {
			if p.Warning == warnings {
				a.showProblem(p, others[i])
			}
		}
	}
	if serious == 0 {
		return list, nil
	}
	return list, then(fmt.Errorf("%w: %s", errProblems, count(serious, "problem")), "Each is listed with its cure.")
}

func (a *app) showProblem(p migrate.Problem, others []string) {
	label := "Problem"
	if p.Warning {
		label = "Warning"
	}
	a.say("%s: %s", label, indented(p.Describe(shellWords(p.Node))))
	if p.SQL != "" {
		a.say("    %s", indented(p.SQL))
	}
	if len(others) > 0 {
		slices.SortFunc(others, compareIDs)
		a.say("    The same on %s.", strings.Join(others, ", "))
	}
}

type checkJSON struct {
	Problems []problemJSON `json:"problems"`
}

// report prints the result of a check.
func (a *app) report(problems []migrate.Problem, err error) error {
	if err != nil {
		return err
	}
	list, err := a.showProblems(problems)
	if a.result = (checkJSON{list}); err == nil {
		a.say("No problems.")
	}
	return err
}

// showObstacles prints what is in the way of a change, as warnings where it can go ahead.
func (a *app) showObstacles(problems []migrate.Problem, accepted func(migrate.Problem) bool) error {
	for i, p := range problems {
		problems[i].Warning = p.Warning || accepted(p)
	}
	list, err := a.showProblems(problems)
	a.result = struct {
		outcome
		checkJSON
	}{outcome{a.dryRun}, checkJSON{list}}
	return err
}
