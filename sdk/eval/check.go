package eval

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"github.com/carrel-vm/carrel/proto"
	carrel "github.com/carrel-vm/carrel/sdk/go"
)

// Verdict says whether a task can run.
type Verdict struct {
	Task string `json:"task"`
	Path string `json:"path"`
	// Lacks is empty if it can.
	Lacks []string `json:"lacks"`
	// ByOSWorld is set if OSWorld's checkout is to set it up and grade it.
	ByOSWorld bool `json:"by_osworld"`
	// RunsAlone is set if it could run without that.
	RunsAlone bool `json:"runs_alone"`
}

// imageFacts are what a look into an image has found.
type imageFacts struct {
	exists, isStock bool
	// missing has each thing that is needed, and whether the image lacks it. Nothing is known of a stock guest.
	missing map[string]bool
}

// Check gives a verdict on each task. It starts a session of each image, to ask for the programs that its tasks name.
func (s *Suite) Check(
	ctx context.Context, client *carrel.Client, capacityWait time.Duration, progress func(message string),
) (verdicts []Verdict, err error) {
	var notInOSWorld map[string][]string
	if s.osworld != nil {
		progress("loading OSWorld's graders")
		if notInOSWorld, err = s.osworld.lacks(ctx, s.Tasks); err != nil {
			return nil, err
		}
	}
	facts := map[string]*imageFacts{}
	for _, t := range s.Tasks {
		if facts[t.Image] == nil {
			facts[t.Image] = &imageFacts{missing: map[string]bool{}}
		}
		for _, need := range t.needs() {
			facts[t.Image].missing[need] = false
		}
	}
	for _, image := range slices.Sorted(maps.Keys(facts)) {
		if err := s.probe(ctx, client, image, facts[image], capacityWait, progress); err != nil {
			return nil, fmt.Errorf("look into image %s: %w", image, err)
		}
	}
	for _, t := range s.Tasks {
		verdicts = append(verdicts, s.verdict(t, facts[t.Image], notInOSWorld[t.original]))
	}
	return verdicts, nil
}

func (s *Suite) verdict(t *Task, image *imageFacts, notInOSWorld []string) Verdict {
	var eitherWay []string
	if t.Proxy && len(s.Allow) == 0 {
		eitherWay = append(eitherWay, "the network, which --allow opens, or allow in "+settingsFile)
	}
	if !image.exists {
		eitherWay = append(eitherWay, "the image "+t.Image)
	}
	for _, need := range t.needs() {
		if image.missing[need] {
			eitherWay = append(eitherWay, "the "+need+" in the image "+t.Image)
		}
	}
	alone := slices.Concat(eitherWay, s.lacks(t))
	if image.isStock {
		alone = append(alone, "an image with Carrel's agent, or a place in the checkout that --osworld names")
	}
	v := Verdict{Task: t.ID, Path: t.Path, ByOSWorld: t.original != "", RunsAlone: len(alone) == 0}
	lacks := alone
	if v.ByOSWorld {
		lacks = slices.Concat(eitherWay, notInOSWorld)
	} else if s.osworld != nil && len(alone) > len(eitherWay) && !image.isStock {
		lacks = append(lacks, "a place in OSWorld's "+examplesDir+", without which OSWorld is not given it")
	}
	slices.Sort(lacks)
	v.Lacks = append([]string{}, slices.Compact(lacks)...)
	return v
}

// probeScript prints each of its arguments that the guest lacks.
const probeScript = `PATH=$PATH:/usr/sbin:/sbin
for need; do
	case $need in
	display) test -n "$DISPLAY" ;;
	program*) command -v "${need##* }" ;;
	*) python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))' "${need##* }" ;;
	esac >/dev/null 2>&1 || echo "$need"
done`

// probe fills in an image's facts.
func (s *Suite) probe(
	ctx context.Context, client *carrel.Client, image string, facts *imageFacts,
	capacityWait time.Duration, progress func(string),
) error {
	shape, missing := proto.Shape{CPUs: s.CPUs, MemoryMB: s.MemoryMB}, facts.missing
	built, err := client.BuildImage(ctx, proto.BuildImage{Name: image, Shape: shape}, progress)
	if proto.CodeOf(err) == proto.NotFound {
		return nil
	}
	facts.exists, facts.isStock = true, built.Firmware != ""
	if err != nil || len(missing) == 0 || facts.isStock {
		return err
	}
	argv := slices.AppendSeq([]string{"sh", "-c", probeScript, "probe"}, maps.Keys(missing))
	session, err := client.Create(ctx, proto.CreateSession{
		Image:    image,
		Shape:    shape,
		WaitMS:   int(capacityWait.Milliseconds()),
		Lifetime: proto.Lifetime{TTLSeconds: int(2 * stepTimeout.Seconds())},
		Durable:  new(false),
	})
	if err != nil {
		return err
	}
	defer remove(ctx, session)
	result, err := (&stage{Session: session}).exec(ctx, many[string]{argv, true}, false)
	for _, need := range lines(result.Stdout) {
		missing[need] = true
	}
	return err
}

func (t *Task) steps() []Step { return slices.Concat(t.Config, t.Evaluator.PostConfig) }

func (t *Task) getters() []Getter {
	return slices.Concat(t.Evaluator.Result.Items, t.Evaluator.Expected.Items)
}

// lacks is what Carrel's own steps and graders lack for a task.
func (s *Suite) lacks(t *Task) (lacks []string) {
	add := func(isLacking bool, what string) {
		if isLacking {
			lacks = append(lacks, what)
		}
	}
	file := func(url, name string) {
		_, err := s.source(t, url, name)
		add(err != nil, fmt.Sprint(err))
	}
	for _, step := range t.steps() {
		add(parameterKeys[step.Type] == nil, "the step "+step.Type)
		for _, download := range step.Parameters.Files {
			file(download.URL, download.cachedAs())
		}
	}
	for i, name := range t.Evaluator.Func.Items {
		if name == "check_list" {
			err := checkPatterns(t.Evaluator.Expected.at(i))
			add(err != nil, fmt.Sprintf("a pattern in RE2's syntax (%v)", err))
		}
		add(!hasMetric(name), "the metric "+name)
		add(name == graderMetric && s.Grader == "", "a command to grade it, which --grader gives")
	}
	for _, g := range t.getters() {
		add(!hasGetter(g.Type), "the getter "+g.Type)
		add(g.Path.IsList, "a getter of several files")
		add(g.TimeSuffix, "a getter of a file that is named by the date")
		for i := 0; g.Type == "cloud_file" && i < len(g.Path.Items); i++ {
			file(g.Path.at(i), g.Dest.at(i))
		}
	}
	return lacks
}

// appPrograms are for the names in OSWorld's related_apps.
var appPrograms = map[string]string{
	"chrome":              "google-chrome",
	"gimp":                "gimp",
	"vlc":                 "vlc",
	"thunderbird":         "thunderbird",
	"vscode":              "code",
	"vs_code":             "code",
	"libreoffice_calc":    "localc",
	"libreoffice_impress": "loimpress",
	"libreoffice_writer":  "lowriter",
}

// ofOSWorldImage are the programs and modules for which a task gets the image osworld.
var ofOSWorldImage = strings.Fields(`pyautogui python pip google-chrome gimp vlc thunderbird libreoffice soffice
	localc loimpress lowriter socat wmctrl xclip nautilus gnome-terminal pactl pulseaudio unzip zip`)

// defaultImage is the smaller of the two built-in ones that has what the task assumes.
func (t *Task) defaultImage() string {
	for _, need := range t.needs() {
		if slices.Contains(ofOSWorldImage, need[strings.LastIndexByte(need, ' ')+1:]) {
			return "osworld"
		}
	}
	return "desktop"
}

// needs lists what a task assumes of its image.
func (t *Task) needs() (needs []string) {
	command := func(words many[string], shell shellFlag) {
		if argv, err := argvOf(words, shell); err == nil {
			needs = append(needs, needsOf(argv)...)
		}
	}
	for _, step := range t.steps() {
		command(step.Parameters.Command, step.Parameters.Shell)
		if step.Type == "open" || strings.HasSuffix(step.Type, "_window") {
			needs = append(needs, "display")
		}
	}
	for _, g := range t.getters() {
		command(g.Command, g.Shell)
	}
	for _, app := range t.RelatedApps {
		if program := appPrograms[app]; program != "" {
			needs = append(needs, "program "+program)
		}
	}
	return needs
}

var (
	importPattern  = regexp.MustCompile(`(?m)(?:^|;)\s*(?:import|from)\s+(\w+)`)
	programPattern = regexp.MustCompile(`^\w[\w.+-]*$`)
)

// needsOf gives a command's program, those that its script calls, and the modules that its Python imports.
// A program with a path is left out, since the set-up may make it.
func needsOf(argv []string) (needs []string) {
	if programPattern.MatchString(argv[0]) {
		needs = []string{"program " + argv[0]}
	}
	switch name := path.Base(argv[0]); {
	case name == "sudo":
		if i := slices.IndexFunc(argv[1:], func(word string) bool { return word != "-S" && word != "-E" }); i >= 0 {
			needs = append(needs, needsOf(argv[1+i:])...)
		}
	case len(argv) < 3 || argv[1] != "-c":
	case strings.HasPrefix(name, "python"):
		for _, match := range importPattern.FindAllStringSubmatch(argv[2], -1) {
			needs = append(needs, "Python module "+match[1])
		}
	case name == "sh" || name == "bash":
		needs = append(needs, needsOfScript(argv[2])...)
	}
	return needs
}

func needsOfScript(text string) (needs []string) {
	script, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return nil // The shell will say what is wrong with it.
	}
	var own []string
	for node := range syntax.Preorder(script) {
		if function, ok := node.(*syntax.FuncDecl); ok && function.Name != nil {
			own = append(own, "program "+function.Name.Value)
		} else if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			var argv []string
			for _, word := range call.Args {
				argv = append(argv, strings.Trim(text[word.Pos().Offset():word.End().Offset()], `"'`))
			}
			needs = append(needs, needsOf(argv)...)
		}
	}
	return slices.DeleteFunc(needs, func(need string) bool { return slices.Contains(own, need) })
}
