import { Check } from "../components/fields";
import { bytes, figure, plural } from "../format";
import type { JoinedMachine } from "../types";

/** As auto-split names the computer that plans. */
export const HERE = "@here";
export const HERE_LABEL = "The dashboard's computer";

interface Props {
  machines: JoinedMachine[];
  ticked: string[];
  onChange: (ticked: string[]) => void;
}

function labelOf({ name, state, cores, memory_bytes, link }: JoinedMachine) {
  if (state !== "online") return `${name} (${state})`;
  const facts = [
    cores && plural(cores, "core"),
    memory_bytes && bytes(memory_bytes),
    link && `${figure(link.bandwidth_mbps)} Mbit/s`,
  ];
  return `${name} (${facts.filter(Boolean).join(", ")})`;
}

export function MachineTicks({ machines, ticked, onChange }: Props) {
  if (!machines.length) return null;
  const tick = (name: string, label: string) => (
    <Check
      key={name}
      name="machines"
      label={label}
      checked={ticked.includes(name)}
      onTick={(on) => onChange(on ? [...ticked, name] : ticked.filter((each) => each !== name))}
    />
  );
  return (
    <div class="machine-ticks" role="group" aria-label="Machines to choose from">
      <p class="muted">Tick machines, and it chooses which to use and in which order.</p>
      {machines.map((machine) => tick(machine.name, labelOf(machine)))}
      {tick(HERE, HERE_LABEL)}
    </div>
  );
}
