site_name: toolspan
site_description: Write an agent's tools, state and handoffs once. Run them on any platform.
theme:
  name: material
  font: false
  palette:
    primary: teal
  features: [content.code.copy, navigation.sections]
extra_css: [style.css]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
nav:
  - Quick start: index.md
  - Guide:
      - Tools: tools.md
      - Context and state: state.md
      - Handoffs: handoffs.md
      - Tasks: tasks.md
      - Voice: voice.md
      - Start and end of a conversation: lifecycle.md
      - Approval and middleware: approval.md
      - Existing agents and tools: adopting.md
      - Config: config.md
      - Model providers: providers.md
      - Commands: commands.md
      - Testing: testing.md
      - Evaluating a real model: eval.md
      - Deploying: deploying.md
      - Operations: operations.md
      - Troubleshooting: troubleshooting.md
  - Backends:
      - Capabilities: backends/index.md
      - LiveKit: backends/livekit.md
      - SignalWire: backends/signalwire.md
      - Agno: backends/agno.md
      - Smallest: backends/smallest.md
      - Twilio, ElevenLabs and Retell:
          - What they share: backends/relays.md
          - Twilio: backends/twilio.md
          - ElevenLabs: backends/elevenlabs.md
          - Retell: backends/retell.md
      - Pipecat: backends/pipecat.md
      - OpenAI Agents SDK: backends/openai-agents.md
      - MCP: backends/mcp.md
  - Frameworks:
      - LangChain and LangGraph: frameworks/langchain.md
      - Pydantic AI: frameworks/pydantic-ai.md
  - Migrating:
      - From LiveKit: migrating/livekit.md
      - From livewire: migrating/signalwire.md
      - From Agno: migrating/agno.md
      - From Smallest: migrating/smallest.md
  - Writing an adapter:
      - Tutorial: adapters/tutorial.md
      - A framework with its own loop: adapters/own-loop.md
      - The conformance suite: adapters/conformance.md
      - Reference: adapters/reference.md
  - Reference:
      - Architecture: architecture.md
      - State format: state-format.md
      - Performance: performance.md
      - Limits and security: limits.md
      - Glossary: glossary.md
      - API: api.md
