import type { SettingChange } from "../api/types";
import { Icon } from "../components/Icon";

export function Diff({ changes }: { changes: SettingChange[] }) {
  return (
    <ul className="diff">
      {changes.map(({ key, from, to }) => (
        <li key={key}>
          <code>{key}</code>{" "}
          <span>
            <del>{from || "none"}</del> <Icon name="right" />
            <span className="visually-hidden">to</span> <ins>{to || "none"}</ins>
          </span>
        </li>
      ))}
    </ul>
  );
}
