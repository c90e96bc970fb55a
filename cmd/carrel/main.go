// Command carrel is the Carrel server and its command line.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/carrel-vm/carrel/proto"
)

// exitCode ends the program with a code, and no message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

func main() {
	err := rootCommand().ExecuteContext(context.Background())
	if code, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(code))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "carrel:", printable(err.Error(), "\n\t"))
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "carrel",
		Short:         "Virtual desktops for computer-use agents",
		Version:       proto.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	for _, group := range commandGroups() {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(manualCommand())
	addMoreHelp(root)
	return root
}

// commandGroup is the commands under one heading of the help.
type commandGroup struct {
	title    string
	commands []*cobra.Command
}

func commandGroups() []commandGroup {
	return []commandGroup{
		{"Server", append(serverCommands(), imageCommand(), nodeCommand())},
		{"Sessions", sessionCommands()},
		{"Desktop", desktopCommands()},
		{"For agents", append(agentCommands(), evalCommand(), osworldCommand(), e2bCommand())},
		{"Commands and files", append(processCommands(), cpCommand(), sshCommand())},
		{"Watching", peopleCommands()},
		{"Network", networkCommands()},
		{"Snapshots and volumes", append(snapshotCommands(), volumeCommand())},
		{"Identity, policy and audit", governanceCommands()},
	}
}
